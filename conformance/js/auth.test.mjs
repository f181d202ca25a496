import assert from 'node:assert/strict'

import { create, e2b, sandboxTest } from './support.mjs'
import { WRONG_API_KEY } from './target.mjs'

sandboxTest('a wrong key is refused', async ({ t, sbx }) => {
  const wrong = { apiKey: WRONG_API_KEY }
  await assert.rejects(create(t, wrong), e2b.AuthenticationError)
  await assert.rejects(e2b.Sandbox.kill(sbx.sandboxId, wrong), e2b.AuthenticationError)
  assert.equal(await sbx.isRunning(), true)
})
