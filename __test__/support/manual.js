'use strict';

const fs = require('node:fs');
const path = require('node:path');
const { ROOT } = require('./programs');

/** The fenced blocks of a page in one language: all of them, or those under a heading. */
function blocksIn(page, language, heading) {
  const text = fs.readFileSync(path.join(ROOT, page), 'utf8');
  const section = heading
    ? text.split(/^#{2,3} /m).find((part) => part.startsWith(`${heading}\n`))
    : text;
  return [...section.matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\`$`, 'gms'))].map(
    (match) => match[1],
  );
}

/** Runs a block with `scope` as its variables, and returns the value of the expression `result`. */
function runBlock(code, scope, result) {
  const AsyncFunction = (async () => {}).constructor;
  return new AsyncFunction(...Object.keys(scope), `${code}\nreturn ${result};`)(
    ...Object.values(scope),
  );
}

module.exports = { blocksIn, runBlock };
