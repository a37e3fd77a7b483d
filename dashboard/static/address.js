// All that the reader has chosen is in the address, so it can be sent, reloaded and gone back from.

export const PAGE_SIZE = 50;

export function address() {
  const params = new URLSearchParams(location.search);
  return {
    view: params.get("view"),
    q: params.get("q") ?? "",
    open: params.getAll("open"),
    closed: params.getAll("closed"), // rows that the search would open
    sort: params.get("sort"), // a heading, after a minus for the largest first
    rows: Math.max(PAGE_SIZE, Number(params.get("rows")) || 0),
  };
}

export function linkTo({ view, q, open = [], closed = [], sort, rows }) {
  const pairs = [
    ["view", view],
    ["q", q],
    ...open.map((name) => ["open", name]),
    ...closed.map((name) => ["closed", name]),
    ["sort", sort],
    ["rows", rows > PAGE_SIZE && rows],
  ];
  return `?${new URLSearchParams(pairs.filter(([, value]) => value))}`;
}

export function withRow(name, isOpen, openedBySearch) {
  const now = address();
  const [open, closed] = [now.open, now.closed].map((names) => names.filter((each) => each !== name));
  if (isOpen !== openedBySearch) (isOpen ? open : closed).push(name);
  return linkTo({ ...now, open, closed });
}
