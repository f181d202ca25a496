import assert from 'node:assert/strict'
import { test } from 'node:test'

import { create, output } from './support.mjs'

test('exec pipes its input to the end', async (t) => {
  assert.equal(await output(['exec', await create(t), 'wc -c'], { input: 'x'.repeat(200_000) }), '200000\n')
})
