// Command withcache is Caddy with this project's modules and cache-handler, for the test of that recipe.
// It is a module of its own, so that no other build depends on cache-handler.
package main

import (
	_ "github.com/caddyserver/cache-handler"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddy-retry/caddy-retry"
)

func main() { caddycmd.Main() }
