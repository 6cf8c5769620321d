# The Gemini API, and Gemini on Vertex AI.
# Sources: the retried statuses and a stream's errors in google.golang.org/genai, RetryInfo and QuotaFailure in google/rpc/error_details.proto,
# ErrorReason in google/api/error_reason.proto, a response with its quota names at
# https://github.com/google-gemini/gemini-cli/issues/8437, and one for an expired key at https://github.com/google-gemini/gemini-cli/issues/4430
apiVersion: caddy-retry/v1
kind: Policy
metadata: {name: gemini}
spec:
  policies:
    gemini:
      description: >-
        Rate limited (429), overloaded (503) or never reached, so the model did not run. A streaming
        method may wrap its error in a list.
      on: [http.*.error, http.post.error]
      status: [429, 503]
      errors: [refused, dns, tls]
      action: retry
      credential_header: X-Goog-Api-Key
      with: &settings
        max_attempts: 4
        initial_delay: 1s
        max_delay: 8s
        retry_after: >-
          input.response.json('error.details.#(retryDelay).retryDelay') +
          input.response.json('0.error.details.#(retryDelay).retryDelay')
    gemini-stream:
      description: >-
        A passing error in place of a stream's first chunk. The model may have begun, so a POST is repeated only
        under the option stream.
      on: http.*.error
      status: 200
      action: retry
      rule: >-
        input.response.header('content-type').lowerAscii().startsWith('text/event-stream') &&
        ['error', '0.error'].exists(at, input.response.json(at + '.code') in ['408', '429', '500', '502', '503', '504', '529'])
      with: *settings
    gemini-daily-quota:
      description: A quota that is per day comes with a delay of seconds, which does not end it.
      on: [http.*.error, http.post.error]
      status: [200, 429]
      action: deny
      credential: invalid
      rule: >-
        (input.response.status != 200 || input.response.header('content-type').lowerAscii().startsWith('text/event-stream')) &&
        ['error', '0.error'].exists(at,
          input.response.json(at + '.details.#.violations.#.[quotaId,quotaMetric]').matches('(?i)per_?day'))
    gemini-dead-key:
      description: >-
        A key that is wrong, deleted or expired gets a 400. The OpenAI-compatible endpoint gives no reason, so there
        the whole message is compared: a part of one may be the caller's own text.
      on: [http.*.error, http.post.error]
      status: 400
      action: deny
      credential: invalid
      rule: >-
        ['error', '0.error'].exists(at,
          input.response.json(at + '.details.#.reason').matches('[\\[,]"API_KEY_(INVALID|EXPIRED)"[,\\]]') ||
          input.response.json(at + '.message').matches('^(API key not valid\\. )?Please pass a valid API key\\.?$'))
