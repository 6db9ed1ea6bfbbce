'use strict';

// Draws races as an SVG bar chart, each load on its own scale.

const { isPeer } = require('./contenders');
const { figure } = require('./numbers');
const { ratioOf } = require('./report');

const [WIDTH, LABELS, LONGEST_BAR, LINE] = [760, 230, 430, 20];

/** @param {import('./race').Race[]} races */
function drawChart(races) {
  let y = 0;
  const shapes = races.flatMap((race) => {
    const shown = [race.ours, ...race.standings.filter(({ name }) => isPeer(name))];
    const most = Math.max(...shown.map(({ rate }) => rate));
    const caption = `${race.load.title}: ${ratioOf(race).toFixed(1)} times the fastest peer`;
    const title = `<text x="12" y="${(y += LINE * 1.6)}" font-weight="bold">${caption}</text>`;
    const bars = shown.map(({ name, rate }, index) => {
      const length = Math.max(1, Math.round((LONGEST_BAR * rate) / most));
      y += LINE;
      return (
        `<text x="${LABELS - 8}" y="${y}" text-anchor="end">${name}</text>` +
        `<rect x="${LABELS}" y="${y - 12}" width="${length}" height="15" fill="${index ? '#a9b1ba' : '#c8501e'}"/>` +
        `<text x="${LABELS + length + 6}" y="${y}">${figure(rate)}/s</text>`
      );
    });
    return [title, ...bars];
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${y + LINE}" font-family="sans-serif" font-size="13">`,
    '<rect width="100%" height="100%" fill="white"/>',
    ...shapes,
    '</svg>\n',
  ].join('\n');
}

module.exports = { drawChart };
