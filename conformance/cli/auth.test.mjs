import assert from 'node:assert/strict'
import { test } from 'node:test'

import { WRONG_API_KEY } from '../js/target.mjs'
import { cli, only } from './support.mjs'

test('a wrong key is refused', async () => {
  const { status, stderr } = await cli(['list', ...only()], { env: { E2B_API_KEY: WRONG_API_KEY } })
  assert.equal(status, 1)
  assert.match(stderr, /AuthenticationError/)
})
