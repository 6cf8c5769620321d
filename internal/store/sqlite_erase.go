package store

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"slices"
	"time"
)

// erase takes deleted rows out of the three places where SQLite may still have them. The setting secure_delete has dealt with
// the rows themselves. That leaves the copies that were left behind when a row moved to another page, and the write-ahead log.
func (db *sqlite) erase(ctx context.Context, s *Store) error {
	if err := clearGaps(ctx, s); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := db.writer.betweenTransactions(ctx, emptyLog)
		if !errors.Is(err, ErrNotErased) {
			return classify(err)
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(250 * time.Millisecond):
		}
	}
}

func emptyLog(conn *sql.Conn) error {
	ctx := context.Background()
	defer func() { _, _ = conn.ExecContext(ctx, `PRAGMA `+busyTimeout) }()
	if _, err := conn.ExecContext(ctx, `PRAGMA busy_timeout(20)`); err != nil { // Nothing is written while it waits for readers.
		return err
	}
	var busy bool
	err := conn.QueryRowContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`).Scan(&busy, new(int64), new(int64))
	if busy {
		return ErrNotErased
	}
	return err
}

// clearGaps reads the whole file, and puts zeros in the unused middle of each page of a table or an index.
// VACUUM would do the same, but it stops all writes for as long as it takes.
func clearGaps(ctx context.Context, s *Store) error {
	const atOnce = 256
	for first := int64(2); ; first += atOnce { // The first page has only the schema.
		numbers := make([]int64, atOnce)
		for i := range numbers {
			numbers[i] = first + int64(i)
		}
		var soiled []int64
		var last int64
		err := s.Search(ctx, func(tx *Tx) (err error) {
			last, err = eachSoiledPage(tx, numbers, func(number int64, _ []byte) { soiled = append(soiled, number) })
			return err
		})
		if err == nil && soiled != nil {
			err = s.Write(func(tx *Tx) error { return rewritePages(tx, soiled) })
		}
		if err != nil || last < first+atOnce {
			return err
		}
	}
}

// rewritePages reads them again, since they may have changed before this transaction began.
func rewritePages(tx *Tx, numbers []int64) error {
	cleared := map[int64][]byte{}
	if _, err := eachSoiledPage(tx, numbers, func(number int64, page []byte) { cleared[number] = page }); err != nil {
		return err
	}
	for number, page := range cleared {
		if err := tx.Exec(`UPDATE sqlite_dbpage SET data = $2 WHERE pgno = $1`, number, page); err != nil {
			return err
		}
	}
	return nil
}

// eachSoiledPage gives those of the pages that had something in their gap, with that cleared. It returns the number of the file's last page.
//
// A page's first byte tells its kind only if no other kind can start with the same. Overflow pages and those that list free pages
// start with a page's number, which is small enough in a file of up to 128 GiB. The pointer maps of auto_vacuum can start with anything.
// So in a larger file, or one to which somebody has given auto_vacuum, no page is touched and the result is 0.
func eachSoiledPage(tx *Tx, numbers []int64, use func(number int64, cleared []byte)) (last int64, err error) {
	var autoVacuum int64
	if _, err := tx.Get([]any{&last, &autoVacuum}, `SELECT page_count, auto_vacuum FROM pragma_page_count, pragma_auto_vacuum`); err != nil {
		return 0, err
	}
	if last >= 1<<25 || autoVacuum != 0 {
		return 0, nil
	}
	return last, tx.Each(func(row Row) error {
		var number int64
		var page sql.RawBytes
		err := row.Scan(&number, &page)
		if gap := gapOf(page); slices.ContainsFunc(gap, func(b byte) bool { return b != 0 }) {
			cleared := slices.Clone(page)
			clear(gapOf(cleared))
			use(number, cleared)
		}
		return err
	}, `SELECT pgno, data FROM sqlite_dbpage WHERE pgno`+tx.OneOf("$1"), numbers)
}

// gapOf is the part of a b-tree's page between its list of cells and the cells (https://sqlite.org/fileformat2.html#b_tree_pages).
// It is nil for a page of another kind, or a damaged one.
func gapOf(page []byte) []byte {
	const interiorIndex, interiorTable, leafIndex, leafTable = 2, 5, 10, 13
	if len(page) < 512 {
		return nil
	}
	var header int
	switch page[0] {
	case interiorIndex, interiorTable:
		header = 12
	case leafIndex, leafTable:
		header = 8
	default:
		return nil
	}
	cells, start := int(binary.BigEndian.Uint16(page[3:])), int(binary.BigEndian.Uint16(page[5:]))
	listEnd := header + 2*cells
	if listEnd > start || start > len(page) {
		return nil
	}
	for at := header; at < listEnd; at += 2 {
		if int(binary.BigEndian.Uint16(page[at:])) < start { // The header is wrong, and what looks like a gap may have rows.
			return nil
		}
	}
	return page[listEnd:start]
}
