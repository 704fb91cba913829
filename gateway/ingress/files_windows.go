package ingress

// openFileLimit is how many handles Windows gives any process.
func openFileLimit() int64 { return 1 << 24 }
