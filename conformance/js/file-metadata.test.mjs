import assert from 'node:assert/strict'

import { sandboxTest } from './support.mjs'

sandboxTest('metadata follows the file', async ({ sbx: { files }, folder }) => {
  const stored = { author: 'Ada L.' }
  assert.deepEqual((await files.write(`${folder}/f`, 'x', { metadata: { Author: 'Ada L.' } })).metadata, stored)
  assert.deepEqual((await files.rename(`${folder}/f`, `${folder}/g`)).metadata, stored)
  assert.deepEqual((await files.getInfo(`${folder}/g`)).metadata, stored)
})
