package store

// Fingerprint is what a repeat must have in common with the first request. A row holds one of its two hashes.
type Fingerprint struct {
	// Exact covers the bytes of the body. The first release knows only this one.
	Exact string
	// Form leaves out the boundary of a multipart body. It is empty for any other body.
	Form string
}

// Matches reports whether a stored hash is of the same request.
func (f Fingerprint) Matches(stored string) bool {
	return stored == f.Exact || f.Form != "" && stored == f.Form
}

// HashToKeep chooses the hash for a new row. While an instance of the first release is live that is the exact one,
// since it would tell the sender of a true repeat to use a new key, and the request would then run twice.
func (s *Store) HashToKeep(f Fingerprint) string {
	if f.Form == "" || s.FirstReleaseIsLive() {
		return f.Exact
	}
	return f.Form
}
