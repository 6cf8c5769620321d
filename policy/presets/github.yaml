# The GitHub REST and GraphQL APIs.
# Sources: https://docs.github.com/rest/using-the-rest-api/rate-limits-for-the-rest-api,
# https://docs.github.com/graphql/overview/rate-limits-and-query-limits-for-the-graphql-api, and
# CheckResponse in github.com/google/go-github for how a secondary limit is told.
apiVersion: caddy-retry/v1
kind: Policy
metadata: {name: github}
spec:
  policies:
    github:
      description: Rate limited, which GitHub says with a 429 or a 403, or never reached.
      on: [http.*.error, http.post.error, http.patch.error]
      status: [403, 429]
      errors: [refused, dns, tls]
      action: retry
      credential_header: Authorization Bearer
      credential: throttled
      rule: >-
        input.response.status != 403 ||
        input.response.header('x-ratelimit-remaining') == '0' || input.response.header('retry-after') != '' ||
        input.output.matches('(?i)secondary.rate.limit|abuse.(detection|rate.limit)')
      with: &settings
        max_attempts: 3
        initial_delay: 1s
        retry_after: >-
          input.response.header('x-ratelimit-remaining') != '0' && input.response.header('retry-after') == '' &&
          input.output.matches('(?i)secondary.rate.limit|abuse.(detection|rate.limit)') ? 60 : 0
    github-graphql:
      description: A query or mutation that was rate limited before any of it ran. @valid makes sure that the whole document was seen.
      on: http.post.error
      status: 200
      action: retry
      credential: throttled
      rule: >-
        input.response.json('[data]') in ['[]', '[null]'] &&
        input.response.json('@valid.errors.#.type').matches('"RATE_LIMIT(ED)?"')
      with: *settings
    github-no-permission:
      description: Any other 403 is a missing permission.
      on: http.*.error
      status: 403
      action: deny
      rule: >-
        input.response.header('x-ratelimit-remaining') != '0' && input.response.header('retry-after') == '' &&
        !input.output.matches('(?i)secondary.rate.limit|abuse.(detection|rate.limit)')
