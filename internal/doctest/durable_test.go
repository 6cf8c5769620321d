package doctest_test

import (
	"encoding/base64"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/caddy-retry/caddy-retry/internal/caddytest"
	"github.com/caddy-retry/caddy-retry/internal/storetest"
)

const storingSite = "retry_console /console/* {\nallow ann\n}\nretry_dedupe\nretry_queue q {\nwait 25s\ndeliver {\nrespond delivered\n}\n}"

// startStoring returns a Caddy that has the metrics of the handlers that store, and no others of ours.
func startStoring(t *testing.T) *caddytest.Caddy {
	t.Helper()
	return caddytest.Start(t, caddytest.Config{Site: storingSite})
}

// openStore runs an example of global options.
func (r *reader) openStore(t *testing.T, block string) {
	t.Run("retry_store", func(t *testing.T) {
		env := []string{"RETRY_SECRET=a secret"}
		if strings.Contains(block, "postgres") {
			env = append(env, "DATABASE_URL="+storetest.Postgres(t).URL)
		}
		c := caddytest.Start(t, caddytest.Config{Global: block[len("{") : len(block)-len("}\n")], Site: storingSite, Dir: r.dir, Env: env})
		assert.Equal(t, "delivered", c.Call(http.MethodPost, "/").Body)
		c.Stop()
	})
}

// loadWebhooks starts an example for the commands that follow it. internal/sdktest sends the signed traffic through it.
func (r *reader) loadWebhooks(t *testing.T, site string) {
	env := []string{"CHAT_WEBHOOK_URL=http://127.0.0.1/"}
	for _, name := range regexp.MustCompile(`\w+_SECRET`).FindAllString(site, -1) {
		env = append(env, name+"=whsec_c2VjcmV0")
	}
	r.caddy = caddytest.Start(t, caddytest.Config{Site: site, Dir: r.dir, Env: env})
	assert.Contains(t, r.caddy.Ask("/retry/queues"), `"configured":true`)
}

func signedIn(user string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user+":demo"))
}

// openConsole runs an example whose console must be open to ann, and to nobody else.
func openConsole(t *testing.T, site string) {
	auth := caddytest.StartUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		user, _, _ := r.BasicAuth()
		w.Header().Set("Remote-User", user)
	})
	c := caddytest.Start(t, caddytest.Config{Site: strings.ReplaceAll(site, "auth:9091", auth.Addr)})
	assert.Contains(t, c.Call(http.MethodGet, "/console/", signedIn("ann")).Body, "All is well")
	assert.Contains(t, []int{http.StatusUnauthorized, http.StatusForbidden}, c.Call(http.MethodGet, "/console/", signedIn("eve"), "Remote-User: ann").Status)
}

func TestTheDemoLeavesADeliveryAndAPaymentToMend(t *testing.T) {
	t.Parallel()
	proxy, _ := startExample(t)
	out, err := exec.CommandContext(t.Context(), "go", "run", root+"/internal/demo", "-proxy", proxy.URL, "-for", "1s").CombinedOutput()
	require.NoError(t, err, string(out))
	assert.Contains(t, string(out), proxy.URL+"/console/")
	overview := proxy.Call(http.MethodGet, "/console/", signedIn("demo")).Body
	for _, want := range []string{"1 dead", "1 with an unknown outcome", "First tries"} {
		assert.Contains(t, overview, want)
	}

	dead := gjson.Get(proxy.Ask("/retry/queues/hooks/deliveries?state=dead"), "deliveries.0")
	time.Sleep(time.Until(dead.Get("accepted_at").Time().Add(5 * time.Second)))
	caddytest.Send(t, caddytest.HTTP1, http.MethodPost, "http://"+proxy.Admin+"/retry/queues/hooks/redeliver", nil)
	require.Eventually(t, func() bool {
		return gjson.Get(proxy.Ask("/retry/queues/hooks/deliveries/"+dead.Get("id").Str), "state").Str == "delivered"
	}, 2*caddytest.Patience, 100*time.Millisecond)
}

func TestTheExamplesDeliveryOutlivesARestart(t *testing.T) {
	t.Parallel()
	example := read(t, "Caddyfile.example")
	sites := regexp.MustCompile(`(?ms)^:808[01] \{\n(.*?)^\}`).FindAllStringSubmatch(example, -1)
	upstream := caddytest.Start(t, caddytest.Config{Site: sites[1][1]})
	config := caddytest.Config{
		Global: matches(t, `(retry_store .*)`, example)[0], Site: strings.ReplaceAll(sites[0][1], "127.0.0.1:8081", upstream.Addr), Dir: t.TempDir(),
	}
	proxy := caddytest.Start(t, config)
	status := proxy.Call(http.MethodPost, "/hooks").Header.Get("Location")
	await := func(want string) {
		require.Eventually(t, func() bool {
			return gjson.Get(proxy.Call(http.MethodGet, status).Body, "[state,last_status]").Raw == want
		}, 2*caddytest.Patience, 100*time.Millisecond, want)
	}
	await(`["pending",503]`)
	proxy.Stop()
	proxy = caddytest.Start(t, config)
	await(`["delivered",204]`)
}
