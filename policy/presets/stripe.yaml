# The Stripe API. Its Stripe-Should-Retry header overrules all of this, in both directions.
# Sources: https://docs.stripe.com/error-low-level, and shouldRetry and the error codes in github.com/stripe/stripe-go.
apiVersion: caddy-retry/v1
kind: Policy
metadata: {name: stripe}
spec:
  policies:
    stripe:
      description: Rate limited, locked out by another request (both 429) or never reached, so the call was not carried out.
      on: [http.*.error, http.post.error]
      status: 429
      errors: [refused, dns, tls]
      action: retry
      credential_header: Authorization Bearer
      with: &settings {max_attempts: 5, initial_delay: 500ms, max_delay: 5s}
    stripe-with-key:
      description: >-
        No answer, a server error, or a 409 because a request with the same idempotency key is still running. The call
        may have run, so this does not name POST: it needs that key.
      on: http.*.error
      status: [409, 5xx]
      errors: [reset, timeout, truncated]
      action: retry
      rule: >-
        input.response.status != 409 ||
        input.response.json('error.code') == 'idempotency_key_in_use' ||
        input.response.json('error.type') == 'idempotency_error'
      with: *settings
