"""The Helm chart and examples. They ship in the wheel, since the sandbox installs from them."""
