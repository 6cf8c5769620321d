package failover

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/tidwall/gjson"
)

// balancer is the user's lb_policy, which it can also apply to a part of the pool.
type balancer struct {
	policy reverseproxy.Selector
	// weights are those of a weighted_round_robin, at the top or as a fallback. They go by position in the whole pool.
	weights []int
}

func loadBalancer(ctx caddy.Context, lb *reverseproxy.LoadBalancing) (balancer, error) {
	if lb.SelectionPolicyRaw == nil {
		return balancer{policy: reverseproxy.RandomSelection{}}, nil
	}
	weights := weightsOf(gjson.ParseBytes(lb.SelectionPolicyRaw))
	module, err := ctx.LoadModule(lb, "SelectionPolicyRaw")
	if err != nil {
		return balancer{}, fmt.Errorf("loading the lb_policy: %w", err)
	}
	return balancer{module.(reverseproxy.Selector), weights}, nil
}

// weightsOf reads the JSON, because a loaded policy keeps its fallback private.
func weightsOf(policy gjson.Result) (weights []int) {
	for policy.Get("fallback").IsObject() {
		policy = policy.Get("fallback")
	}
	if policy.Get("policy").Str == "weighted_round_robin" {
		for _, weight := range policy.Get("weights").Array() {
			weights = append(weights, int(weight.Int()))
		}
	}
	return weights
}

func (b *balancer) weight(position int) int {
	switch {
	case b.weights == nil:
		return 1
	case position >= len(b.weights):
		return 0
	}
	return b.weights[position]
}

// member is an upstream that could take a request now.
type member struct {
	upstream *reverseproxy.Upstream
	address  string
	weight   int
}

func (b *balancer) members(pool reverseproxy.UpstreamPool, repl *caddy.Replacer) (found []member) {
	for i, u := range pool {
		if address := addressOf(u, repl); address != "" && b.weight(i) > 0 && u.Available() {
			found = append(found, member{u, address, b.weight(i)})
		}
	}
	return found
}

// among picks one of the members that are wanted. It is nil if there is none, or the policy will have none.
func (b *balancer) among(members []member, wanted func(address string) bool, req *http.Request, w http.ResponseWriter) *reverseproxy.Upstream {
	members = slices.DeleteFunc(slices.Clone(members), func(m member) bool { return !wanted(m.address) })
	if len(members) == 0 {
		return nil
	}
	switch b.policy.(type) {
	case *reverseproxy.RoundRobinSelection, *reverseproxy.WeightedRoundRobinSelection:
		return draw(members) // a retry would use up a first attempt's turn
	}
	part := make(reverseproxy.UpstreamPool, len(members))
	for i, m := range members {
		part[i] = m.upstream
	}
	if chosen := b.policy.Select(part, req, w); chosen != nil || b.weights == nil {
		return chosen
	}
	return draw(members) // a weighted fallback has misread the positions in the part
}

func draw(members []member) (chosen *reverseproxy.Upstream) {
	total := 0
	for _, m := range members {
		total += m.weight
		if rand.IntN(total) < m.weight {
			chosen = m.upstream
		}
	}
	return chosen
}

// addressOf is what reverse_proxy will call the upstream, or "" if it could not dial it.
func addressOf(u *reverseproxy.Upstream, repl *caddy.Replacer) string {
	address, err := caddy.ParseNetworkAddress(repl.ReplaceAll(u.Dial, ""))
	if err != nil || address.PortRangeSize() != 1 {
		return ""
	}
	return address.JoinHostPort(0)
}
