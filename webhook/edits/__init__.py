"""Each edit sets one part of the manifest to what it should be, so a second run changes nothing."""
