import assert from 'node:assert/strict'

import { sandboxTest } from './support.mjs'

sandboxTest('a file goes up and comes down without headers', async ({ sbx, folder }) => {
  const [path, options] = [`${folder}/a b+é`, { useSignatureExpiration: 3600 }]
  const body = new FormData()
  body.append('file', new Blob(['sent']))
  const upload = await fetch(await sbx.uploadUrl(path, options), { method: 'POST', body })
  assert.deepEqual(await upload.json(), [{ name: 'a b+é', type: 'file', path }])
  assert.equal(await (await fetch(await sbx.downloadUrl(path, options))).text(), 'sent')
})

sandboxTest('expired and altered URLs are refused', async ({ sbx }) => {
  const expired = await fetch(await sbx.downloadUrl('/etc/passwd', { useSignatureExpiration: -3600 }))
  assert.equal(expired.status, 401)
  assert.deepEqual(await expired.json(), { code: 401, message: 'signature is already expired' })
  const altered = await fetch((await sbx.downloadUrl('/etc/passwd')).replace('passwd', 'shadow'))
  assert.equal(altered.status, 401)
})
