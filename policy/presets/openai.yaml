# The OpenAI API. With this preset, an X-RateLimit-Reset-* header is the longest wait and not the shortest: it
# says when a limit that fills all the time is full again. A copy of this file lacks that.
# Sources: https://developers.openai.com/api/docs/guides/error-codes and, for the events and the codes
# in them, the package responses and SessionTurnErrorCode in github.com/openai/openai-go/v3.
apiVersion: caddy-retry/v1
kind: Policy
metadata: {name: openai}
spec:
  policies:
    openai:
      description: Rate limited (429), overloaded (503) or never reached, so the model did not run.
      on: [http.*.error, http.post.error]
      status: [429, 503]
      errors: [refused, dns, tls]
      action: retry
      credential_header: Authorization Bearer
      prelude: >-
        input.response.json('type') in ['response.created', 'response.queued', 'response.in_progress', 'keepalive'] ||
        input.response.json('type') in ['response.output_item.added', 'response.output_item.done'] &&
        input.response.json('item.type') in ['message', 'reasoning'] &&
        input.response.json('item.content.0') == '' && input.response.json('item.summary.0') == '' ||
        input.response.json('type') in ['response.content_part.added', 'response.reasoning_summary_part.added'] &&
        input.response.json('part.type') in ['output_text', 'refusal', 'reasoning_text', 'summary_text'] &&
        input.response.json('part.text') == '' && input.response.json('part.refusal') == '' ||
        input.response.json('choices.#') == '0' && input.response.json('error') == '' && input.response.json('usage') == '' ||
        input.response.json('choices.0.delta.role') != '' && input.response.json('error') == '' &&
        input.response.json('choices.#') == '1' && input.response.json('choices.0.finish_reason') == '' &&
        input.response.json('choices.0.delta|@values|@ugly').matches('^\\[(("assistant"|""|null|\\[\\]),?)*\\]$') &&
        input.response.json('choices.0.delta.content') == ''
      with: &settings {max_attempts: 4, initial_delay: 500ms, max_delay: 8s}
    openai-stream:
      description: >-
        An error or response.failed event in place of content. A spent balance is listed so that the deny
        gets to see it. The model may have begun, so a POST is repeated only under the option stream.
      on: http.*.error
      status: 200
      action: retry
      rule: >-
        input.response.header('content-type').lowerAscii().startsWith('text/event-stream') &&
        (input.response.json('type') in ['error', 'response.failed'] || input.response.json('error') != '' ||
          input.output.matches('(?m)^event: ?error$')) &&
        input.response.json('[code,error.code,error.type,response.error.code]').matches(
          '"(server_error|server_is_overloaded|server_overloaded|service_unavailable_error|overloaded(_error)?|slow_down|rate_limit_(exceeded|error)|insufficient_quota|credit_balance_exhausted|billing_(hard_limit_reached|not_active)|\\w+_(usage|spend)_limit_exceeded)"')
      with: *settings
    openai-out-of-credit:
      description: A spent balance or spend limit is a 429 too, or a 400, but no wait ends it.
      on: [http.*.error, http.post.error]
      status: [200, 400, 429]
      action: deny
      credential: invalid
      rule: >-
        (input.response.status != 200 || input.response.header('content-type').lowerAscii().startsWith('text/event-stream')) &&
        input.response.json('[code,error.code,error.type,response.error.code]').matches(
          '"(insufficient_quota|credit_balance_exhausted|billing_(hard_limit_reached|not_active)|organization_usage_limit_exceeded|(organization|project|api_key)_spend_limit_exceeded)"')
    openai-request-too-large:
      description: >-
        A request that needs more than the whole limit has the code of a rate limit, but fails after any wait.
        The preset also drops its hint, which would hold up requests that fit. A copy of this file keeps the hint.
      on: [http.*.error, http.post.error]
      status: [200, 429]
      action: deny
      rule: >-
        (input.response.status != 200 || input.response.header('content-type').lowerAscii().startsWith('text/event-stream')) &&
        ['message', 'error.message', 'response.error.message'].exists(at, input.response.json(at).startsWith('Request too large'))
    openai-no-permission:
      on: http.*.error
      status: [401, 403]
      action: deny
      rule: input.response.json('error.type') != ''
