'use strict';

// Pastes the modules under lua/ into the scripts that ship. With --check, it fails if one of those
// is out of date.

const fs = require('node:fs');
const path = require('node:path');

const LUA = path.join(__dirname, '../lua');
const SCRIPTS = {
  'sliding_window.lua': 'sorted_set/script.lua',
  'compact.lua': 'compact/script.lua',
};

/**
 * @param {string} module
 * @returns {string[]} Its lines of code, with those of the modules that it includes.
 */
function codeOf(module) {
  const lines = fs.readFileSync(path.join(LUA, module), 'utf8').split('\n');
  return lines.flatMap((line) => {
    const [, indent, included] = /^( *)-- #include (\S+)$/.exec(line) ?? [];
    if (included) return codeOf(included).map((inner) => indent + inner);
    return /^ *(--|$)/.test(line) ? [] : [line];
  });
}

for (const [script, module] of Object.entries(SCRIPTS)) {
  const [heading] = fs.readFileSync(path.join(LUA, module), 'utf8').split('\n\n');
  const origin = `-- Assembled from ${module}, which has the comments. Don't edit it here.`;
  const text = [heading, origin, ...codeOf(module), ''].join('\n');
  const file = path.join(LUA, script);
  if (fs.existsSync(file) && fs.readFileSync(file, 'utf8') === text) continue;
  if (process.argv.includes('--check')) {
    console.error(`lua/${script} is out of date: run npm run build, and commit it`);
    process.exitCode = 1;
  } else {
    fs.writeFileSync(file, text);
  }
}
