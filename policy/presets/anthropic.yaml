# The Anthropic API. With this preset, an Anthropic-Ratelimit-*-Reset header is the longest wait and not the
# shortest: it says when a bucket that fills all the time is full again. A copy of this file lacks that.
# Sources: https://platform.claude.com/docs/en/api/errors, the stream events in
# github.com/anthropics/anthropic-sdk-go, and the error details in the API's reference. The messages of a 400 are from
# responses, as at https://github.com/anthropics/claude-code/issues/4208 and https://github.com/anthropics/claude-code/issues/9384
apiVersion: caddy-retry/v1
kind: Policy
metadata: {name: anthropic}
spec:
  policies:
    anthropic:
      description: >-
        Rate limited (429), overloaded (529, or a 200 stream whose first event says so) or never
        reached, so the model did not run.
      on: [http.*.error, http.post.error]
      status: [200, 429, 529]
      errors: [refused, dns, tls]
      action: retry
      credential_header: X-Api-Key
      rule: >-
        input.response.status != 200 ||
        input.response.header('content-type').lowerAscii().startsWith('text/event-stream') &&
        input.response.json('error.type') in ['overloaded_error', 'rate_limit_error']
      prelude: >-
        input.response.json('type') in ['ping', 'message_start'] || input.output.matches('(?m)^event: ?(ping|message_start)$') ||
        input.response.json('type') == 'content_block_start' &&
        input.response.json('content_block.type') in ['', 'text', 'thinking'] &&
        input.response.json('content_block.text') + input.response.json('content_block.thinking') == ''
      with: &settings {max_attempts: 4, initial_delay: 500ms, max_delay: 8s}
    anthropic-stream:
      description: >-
        Another passing error in place of content. The model may have begun, so a POST is repeated only
        under the option stream.
      on: http.*.error
      status: 200
      action: retry
      rule: >-
        input.response.header('content-type').lowerAscii().startsWith('text/event-stream') &&
        input.response.json('error.type') in ['api_error', 'timeout_error']
      with: *settings
    anthropic-out-of-credit:
      description: A spend limit is a 429 too, and no short wait ends it.
      on: [http.*.error, http.post.error]
      status: [200, 400, 402, 429]
      action: deny
      credential: invalid
      rule: >-
        input.response.status == 402 ||
        input.response.json('error.details.error_code') == 'contract_spend_limit_reached' ||
        input.response.json('error.details.error_code') == 'enforced_spend_limit_reached' &&
        input.response.header('retry-after') == ''
    anthropic-dead-key:
      description: >-
        A spent balance, a usage limit and a disabled organization are a 400 that only its message tells from
        a bad request. A complaint about a field starts with the field's name, which the caller chooses, and goes on after a colon.
      on: [http.*.error, http.post.error]
      status: 400
      action: deny
      credential: invalid
      rule: >-
        input.response.json('error.message').matches(
          '^(Your credit balance is too low|You have reached your specified (workspace )?API usage limits|This organization has been disabled)([^:]|:\\d){0,200}$')
    anthropic-no-permission:
      on: http.*.error
      status: [401, 403]
      action: deny
      rule: input.response.json('error.type') in ['authentication_error', 'permission_error']
