import assert from 'node:assert/strict'

import { e2b, sandboxTest } from './support.mjs'

sandboxTest('a commit travels from one repository to another', async ({ sbx: { git }, sh, folder }) => {
  const [repo, origin, copy] = ['repo', 'origin.git', 'copy'].map((name) => `${folder}/${name}`)
  await git.init(repo, { initialBranch: 'main' })
  await sh(`echo one >${repo}/f`)
  await git.add(repo)
  assert.deepEqual((await git.status(repo)).fileStatus.map(({ name, status }) => [name, status]), [['f', 'added']])
  await git.commit(repo, 'first', { authorName: 'Ada', authorEmail: 'ada@example.invalid' })
  await git.init(origin, { bare: true, initialBranch: 'main' })
  await git.remoteAdd(repo, 'origin', origin)
  await assert.rejects(git.pull(repo), e2b.GitUpstreamError)
  await git.push(repo, { remote: 'origin', branch: 'main' })
  await git.clone(origin, { path: copy })
  await git.createBranch(copy, 'topic')
  assert.deepEqual(await git.branches(copy), { branches: ['main', 'topic'], currentBranch: 'topic' })
  assert.equal(await sh(`cat ${copy}/f`), 'one\n')
})
