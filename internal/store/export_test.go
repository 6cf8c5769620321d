package store

import "slices"

// KnownTables are those with which a copy knows what to do.
var KnownTables = slices.Concat(copiedTables, rebuiltTables)
