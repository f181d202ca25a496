import assert from 'node:assert/strict'
import { test } from 'node:test'

import { create, e2b } from './support.mjs'

const token = e2b.Secret.iamToken({ audience: 'sts.example.com', tokenType: 'JWT-SVID' })

test('a rule keeps the placeholder of its token', async (t) => {
  const transform = ({ iam }) => ({ headers: { Authorization: `Bearer ${iam.tokens.aws}` } })
  const sbx = await create(t, { iam: { tokens: { aws: token } }, network: { rules: { 'a.example.com': [{ transform }] } } })
  const [rule] = (await sbx.getInfo()).network.rules['a.example.com']
  assert.deepEqual(rule.transform.headers, { Authorization: 'Bearer ${e2b.identity.tokens.aws}' })
})

test('a token of another type is refused', async (t) => {
  await assert.rejects(create(t, { iam: { tokens: { aws: { ...token, tokenType: 'X509-SVID' } } } }), /400/)
})
