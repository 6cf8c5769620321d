package console

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

var errNoSuchAction = operate.Mistake("this page has no such action")

func (v *pageVisit) act(s pageSubject) error {
	const escaped = 3 // A form may take so many bytes for one.
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, (escaped+1)*operate.MaxSettledBody)
	if err := v.r.ParseForm(); err != nil {
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			return v.fail(http.StatusRequestEntityTooLarge, "The form is too large. An answer's body may have 1 MiB.")
		}
		return operate.Mistake("the form cannot be read")
	}
	switch action := operate.Action(v.r.PostForm.Get("action")); {
	case s.keys != "" && s.id != "":
		return v.actOnKey(s, action)
	case s.queue == "" && action == operate.Switch:
		return v.moveSwitch()
	case s.queue == "":
		return errNoSuchAction
	case action == operate.Pause, action == operate.Resume:
		return v.setPaused(s, action)
	case s.id != "":
		return v.actOnDelivery(s, action)
	default:
		return v.actOnFound(s, action)
	}
}

func (v *pageVisit) moveSwitch() error {
	form := v.r.PostForm
	command := observe.SwitchCommand{State: form.Get("state"), Name: form.Get("name"), For: form.Get("for")}
	err := command.Run()
	operate.Audit(v.log, operate.Switch, command.Name, err, zap.String("state", command.State), zap.String("for", command.For))
	if err != nil {
		return operate.Mistake("%w", err)
	}
	return v.redirectDone(url.Values{}, operate.Switch, nil)
}

// setPaused is for the group that the form has, or else for the queue. It leads back to the page as it was.
func (v *pageVisit) setPaused(s pageSubject, action operate.Action) (err error) {
	if form := v.r.PostForm; form.Has("group") {
		group, bad := url.QueryUnescape(form.Get("group")) // A form would change the line ends of a name that was not escaped.
		if bad != nil {
			return operate.Mistake("group: %w", bad)
		}
		_, err = v.operator.SetGroupPaused(s.queue, group, action == operate.Pause)
	} else {
		_, err = v.operator.SetPaused(s.queue, action == operate.Pause)
	}
	if err != nil {
		return err
	}
	return v.redirectDone(s.with(url.Values(v.query)), action, nil)
}

func (v *pageVisit) actOnDelivery(s pageSubject, action operate.Action) (err error) {
	switch action {
	case operate.Redeliver:
		_, err = v.operator.RedeliverFrom(queue.State(v.r.PostForm.Get("seen")), s.queue, s.id)
	case operate.Cancel:
		_, err = v.operator.Cancel(s.queue, s.id)
	default:
		err = errNoSuchAction
	}
	if err != nil {
		return err
	}
	return v.redirectDone(s.with(nil), action, nil)
}

// actOnFound follows a confirmation. It leaves alone what has come or ended since that counted, which the user has not agreed to.
func (v *pageVisit) actOnFound(s pageSubject, action operate.Action) error {
	counted, err := strconv.ParseInt(v.r.PostForm.Get("counted"), 10, 64)
	if err != nil || !slices.Contains(queue.Actions, queue.Action(action)) {
		return errNoSuchAction
	}
	f, err := v.query.Filter(time.UnixMilli(counted))
	if err != nil {
		return err
	}
	changed, err := v.operator.Apply(v.r.Context(), queue.Action(action), s.queue, f.UpTo(time.UnixMilli(counted)), false)
	if err != nil {
		return err
	}
	return v.redirectDone(s.with(f.Text), action, &changed.Count)
}

func (v *pageVisit) actOnKey(s pageSubject, action operate.Action) error {
	var err error
	switch action {
	case operate.Free:
		_, err = v.operator.FreeUnknown(s.keys, s.id)
	case operate.Settle:
		form := settleForm{Status: v.r.PostForm.Get("status"), Headers: v.r.PostForm.Get("headers"), Body: v.r.PostForm.Get("body")}
		if err = v.settle(s, form); err != nil { // The page comes again with what was typed.
			var status int
			status, v.frame.Error = explain(err)
			return v.showKey(s, status, form)
		}
	default:
		err = errNoSuchAction
	}
	if err != nil {
		return err
	}
	return v.redirectDone(pageSubject{keys: s.keys}.with(nil), action, nil)
}

func (v *pageVisit) settle(s pageSubject, form settleForm) (err error) {
	answer := operate.Settlement{Body: strings.ReplaceAll(form.Body, "\r\n", "\n")} // A browser sends each line end as both.
	if answer.Status, err = strconv.Atoi(strings.TrimSpace(form.Status)); err != nil {
		return operate.Mistake("status: %q is not accepted; want a number, such as 201", form.Status)
	}
	if err := answer.AddHeaders(form.Headers); err != nil {
		return err
	}
	_, err = v.operator.Settle(v.r.Context(), s.keys, s.id, answer)
	return err
}
