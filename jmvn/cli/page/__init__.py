"""The HTML page that `jmvn report` writes."""
