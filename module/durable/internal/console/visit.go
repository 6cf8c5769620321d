package console

import (
	"net/http"
	"net/url"
	"strconv"

	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
)

// pageVisit is one request of a user.
type pageVisit struct {
	w        http.ResponseWriter
	r        *http.Request
	open     Opener
	log      *zap.Logger // knows the user
	frame    frame
	answered bool // A page has been begun.

	// Each step takes its parameters out of query, so that one that is left over can be refused.
	query operate.Query
	// operator is set for the pages of a queue or of keys.
	operator *operate.Operator
}

// pageSubject is what an address is about. It has neither a queue nor keys for the overview.
type pageSubject struct{ queue, keys, id string }

// serve reads the address, opens the store if the page is about that, and shows an error as a page.
func (v *pageVisit) serve(answer func(pageSubject) error) (err error) {
	if v.query, err = operate.ParseQuery(v.r.URL.RawQuery); err != nil {
		return v.fail(explain(err))
	}
	var s pageSubject
	s.queue, _ = v.query.Take("queue")
	if s.queue == "" {
		s.keys, _ = v.query.Take("keys")
	}
	if s != (pageSubject{}) {
		s.id, _ = v.query.Take("id")
		var release func()
		if v.operator, release, err = v.open(v.r.Context(), v.log); err != nil {
			return v.fail(explain(err))
		}
		defer release()
	}
	v.frame.Crumbs = crumbsOf(s)
	err = answer(s)
	if err != nil && !v.answered {
		return v.fail(explain(err))
	}
	return err
}

func (v *pageVisit) show(s pageSubject) error {
	done, _ := v.query.Take("done")
	count, _ := v.query.Take("count")
	v.frame.Notice = noticeOf(operate.Action(done), count)
	switch {
	case s.queue != "" && s.id != "":
		return v.showDelivery(s)
	case s.queue != "":
		return v.showQueue(s.queue)
	case s.keys != "" && s.id != "":
		return v.showKey(s, http.StatusOK, settleForm{Status: "200"})
	case s.keys != "":
		return v.showKeys(s.keys)
	}
	return v.showOverview()
}

func (v *pageVisit) fail(status int, words string) error {
	return render(v, status, "error", http.StatusText(status), words)
}

// redirect keeps the address relative, which http.Redirect would not.
func (v *pageVisit) redirect(to url.Values) error {
	v.w.Header().Set("Location", string(addressOf(to)))
	v.w.WriteHeader(http.StatusSeeOther)
	return nil
}

// redirectDone has the next page say what was done. The count is nil unless the action had a filter.
func (v *pageVisit) redirectDone(to url.Values, action operate.Action, count *int) error {
	to.Set("done", string(action))
	if count != nil {
		to.Set("count", strconv.Itoa(*count))
	}
	return v.redirect(to)
}

// noticeOf has only words of its own, since anybody can write an address.
func noticeOf(action operate.Action, count string) string {
	what := "The delivery is"
	if n, err := strconv.ParseUint(count, 10, 40); err == nil && n == 1 {
		what = "1 delivery is"
	} else if err == nil {
		what = number(int64(n)) + " deliveries are"
	}
	return map[operate.Action]string{
		operate.Redeliver: what + " queued again.",
		operate.Cancel:    what + " canceled.",
		operate.Purge:     what + " purged.",
		operate.Pause:     "Paused. Requests are still accepted, and wait.",
		operate.Resume:    "Resumed.",
		operate.Free:      "The key is free. The next request with it runs.",
		operate.Settle:    "The key is settled. Its repeats get your answer.",
		operate.Switch:    "The switch is set, on this instance.",
	}[action]
}
