package replay

// storage is the start of a body: first what it has borrowed, then in memory, then in a file. Its Recording locks it.
type storage struct {
	store *Store
	spill bool
	full  bool // it takes no more

	loan     loan
	chunks   []*buffer // all but the last are filled
	inMemory int64
	file     *spillFile
	onDisk   int64
}

func (s *storage) size() int64 { return s.loan.size + s.inMemory + s.onDisk }

func (s *storage) borrowing() bool { return s.loan.growing && !s.full }

// room returns memory for the next bytes, or nil. A length of -1 is unknown.
func (s *storage) room(length int64) []byte {
	allowed := min(s.store.MemoryEach, s.store.MaxSize-s.loan.size) - s.inMemory
	if s.full || s.loan.growing || s.onDisk > 0 || allowed <= 0 {
		return nil
	}
	if n := len(s.chunks); n == 0 || len(s.chunks[n-1].bytes) == cap(s.chunks[n-1].bytes) {
		const firstGuess = 4 << 10
		expected := max(s.inMemory, firstGuess)
		if length >= s.size() {
			expected = length - s.size()
		}
		size := bufferSize(min(expected, allowed))
		if !s.store.Memory.Take(size) {
			return nil
		}
		s.chunks = append(s.chunks, getBuffer(size))
	}
	last := s.chunks[len(s.chunks)-1].bytes
	return last[len(last):min(int64(cap(last)), int64(len(last))+allowed)]
}

// filled keeps the first n bytes of what room returned.
func (s *storage) filled(n int) {
	last := s.chunks[len(s.chunks)-1]
	last.bytes = last.bytes[:len(last.bytes)+n]
	s.inMemory += int64(n)
}

// keep stores bytes that were not read straight into memory.
func (s *storage) keep(p []byte, length int64) {
	if !s.borrowing() {
		s.write(p)
		return
	}
	s.full = s.size()+int64(len(p)) > s.store.MaxSize
	if !s.full && !s.loan.extend(p) {
		s.append(p, length)
	}
}

// append keeps what it can of p in memory, and the rest on disk.
func (s *storage) append(p []byte, length int64) {
	for len(p) > 0 {
		n := copy(s.room(length), p)
		if n == 0 {
			s.write(p)
			return
		}
		s.filled(n)
		p = p[n:]
	}
}

// write keeps p on disk. If it cannot, the storage is full for good, since it must have no gap.
func (s *storage) write(p []byte) {
	n := int64(len(p))
	if s.full || !s.spill || s.size()+n > s.store.MaxSize || !s.store.Disk.Take(n) {
		s.full = true
		return
	}
	if err := s.appendToFile(p); err != nil {
		s.store.Disk.Give(n)
		s.store.fail(err)
		s.full = true
		return
	}
	s.onDisk += n
}

func (s *storage) appendToFile(p []byte) (err error) {
	if s.file == nil {
		if s.file, err = createSpillFile(s.store.Dir, descriptorLimit()); err != nil {
			return err
		}
	}
	_, err = s.file.Write(p)
	return err
}

// cursor remembers which chunk a reader is in, and the offset at which that chunk starts.
type cursor struct {
	chunk int
	start int64
}

// read copies bytes from offset, which is below size and not before the cursor.
func (s *storage) read(p []byte, offset int64, at *cursor) (n int, err error) {
	if offset < s.loan.size {
		return s.loan.from.ReadAt(p[:min(int64(len(p)), s.loan.size-offset)], offset)
	}
	offset -= s.loan.size
	if offset >= s.inMemory {
		return s.file.ReadAt(p[:min(int64(len(p)), s.inMemory+s.onDisk-offset)], offset-s.inMemory)
	}
	for n < len(p) && offset < s.inMemory {
		chunk := s.chunks[at.chunk].bytes
		if within := offset - at.start; within < int64(len(chunk)) {
			copied := copy(p[n:], chunk[within:])
			n, offset = n+copied, offset+int64(copied)
		} else {
			*at = cursor{at.chunk + 1, at.start + int64(len(chunk))}
		}
	}
	return n, nil
}

// readAt fills p, or fails with errNotKept.
func (s *storage) readAt(p []byte, offset int64) (n int, err error) {
	for at := new(cursor); n < len(p) && err == nil; {
		if offset+int64(n) >= s.size() {
			return n, errNotKept
		}
		var more int
		more, err = s.read(p[n:], offset+int64(n), at)
		n += more
	}
	return n, err
}

func (s *storage) free() {
	var reserved int64
	for _, chunk := range s.chunks {
		reserved += int64(cap(chunk.bytes))
		chunk.free()
	}
	s.store.Memory.Give(reserved)
	if s.file != nil {
		s.file.discard()
	}
	s.store.Disk.Give(s.onDisk)
	if s.loan.giveBack != nil {
		s.loan.giveBack()
	}
	*s = storage{store: s.store, full: true}
}
