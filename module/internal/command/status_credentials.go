package command

import (
	"fmt"
	"io"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

func printCredentials(out io.Writer, rows []observe.CredentialStatus) error {
	harm := func(s observe.CredentialStatus) float64 {
		return float64(s.Severity()) + float64(s.Refusals)/float64(1+s.Requests)
	}
	return Table(out, "TRANSPORT\tCREDENTIAL\tREQUESTS\tREFUSALS\tSTATE", rows, harm, func(s observe.CredentialStatus) string {
		state := string(s.State)
		switch {
		case s.State == credential.Resting:
			state += " for " + Seconds(s.LeftSeconds)
		case s.LeftSeconds > 0:
			state += ", tried again in " + Seconds(s.LeftSeconds)
		}
		return fmt.Sprintf("%s\t%s\t%d\t%d\t%s", Printable(s.Transport), Printable(s.Name), s.Requests, s.Refusals, state)
	})
}
