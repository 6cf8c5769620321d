// The SQLite driver has no port to the other systems, which get the modules that store nothing.
// So does a build with the tag lean.

//go:build !lean && ((linux && !(mips || mipsle || mips64 || mips64le || ppc64)) || darwin || (windows && !arm) || ((freebsd || openbsd) && (amd64 || arm64)))

package retry

import _ "github.com/caddy-retry/caddy-retry/module/durable" // registers retry_store, retry_queue, retry_dedupe and retry_console
