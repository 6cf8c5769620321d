package store

import (
	"context"
	"strconv"
)

// searchesAtOnce leaves half of the connections that read to the traffic.
const searchesAtOnce = 2

// Search is Read for an operator's query, which may go through a whole index. Searches take turns.
func (s *Store) Search(ctx context.Context, look func(*Tx) error) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	select {
	case s.searches <- struct{}{}:
		defer func() { <-s.searches }()
		return s.Read(look)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Arguments are those of a statement that is put together from a few constant pieces.
type Arguments []any

// Add returns the parameter that stands for a value.
func (a *Arguments) Add(value any) string {
	*a = append(*a, value)
	return "$" + strconv.Itoa(len(*a))
}
