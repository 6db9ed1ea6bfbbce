'use strict';

// Stored format 2, written from docs/script.md alone. Times are milliseconds from `now`.

const SIGNATURE = Buffer.from('ff524c02', 'hex');
const TRAILER_SIZE = 22;

/** Takes a width, a number, another width and so on. */
function bytesOf(...fields) {
  const hex = fields.map((field, index) =>
    index % 2 ? field.toString(16).padStart(2 * fields[index - 1], '0') : '',
  );
  return Buffer.from(hex.join(''), 'hex');
}

function encode(log, now) {
  const [t, u] = log.widths;
  const { extras } = log;
  const epoch = (time) => (time === null ? 0 : now + time);
  const record = ([time, total]) => bytesOf(t, time - log.born, u, total);
  const receipt = ({ writer, counter, time, cost }) =>
    bytesOf(6, writer, 3, counter, 6, now + time, 7, cost);
  const notes = Buffer.concat(
    log.notes.flatMap(({ writer, first, last, time, life, refused }) => [
      bytesOf(6, writer, 3, first, 3, last, 4, (now + time) % 2 ** 32, 1, life, 2, refused.length),
      ...refused.map(([from, to]) => bytesOf(3, from, 3, to)),
    ]),
  );
  return Buffer.concat([
    ...log.records.map(record),
    ...(extras
      ? [
          bytesOf(6, epoch(extras.blockEnd), 6, epoch(extras.claimEnd), 6, extras.claimant),
          bytesOf(2, extras.receipts.length),
          ...extras.receipts.map(receipt),
        ]
      : []),
    notes,
    record(log.cursor),
    bytesOf(7, (now + log.born) * 1000 + log.bornMicros, 4, log.expirySeconds),
    bytesOf(2, log.records.length, 1, log.expired, 1, log.unmerged),
    bytesOf(2, notes.length, 1, 16 * t + u + (extras ? 128 : 0)),
    SIGNATURE,
  ]);
}

/** Throws unless the layout accounts for every byte. */
function decode(bytes, now) {
  let position = bytes.length - TRAILER_SIZE;
  const next = (width) => Number(`0x${bytes.toString('hex', position, (position += width))}`);
  const several = (count, read) => Array.from({ length: count }, read);
  const relative = (time) => (time === 0 ? null : time - now);
  const [micros, expirySeconds, count, expired, unmerged, notesSize, kind] = [
    7, 4, 2, 1, 1, 2, 1,
  ].map(next);
  const [t, u, born] = [(kind % 128) >> 4, kind % 16, Math.floor(micros / 1000) - now];
  const record = () => [born + next(t), next(u)];
  const log = { born, bornMicros: micros % 1000, expirySeconds, widths: [t, u], expired, unmerged };
  position = 0;
  log.records = several(count, record);
  if (kind >= 128) {
    log.extras = {
      blockEnd: relative(next(6)),
      claimEnd: relative(next(6)),
      claimant: next(6),
      receipts: several(next(2), () => ({
        writer: next(6),
        counter: next(3),
        time: next(6) - now,
        cost: next(7),
      })),
    };
  }
  log.notes = [];
  for (const end = position + notesSize; position < end;) {
    log.notes.push({
      writer: next(6),
      first: next(3),
      last: next(3),
      time: (next(4) - now) | 0,
      life: next(1),
      refused: several(next(2), () => [next(3), next(3)]),
    });
  }
  log.cursor = record();
  if (!encode(log, now).equals(bytes)) throw new Error(`Not format 2: ${bytes.toString('hex')}`);
  return log;
}

const store = (admin, key, log, now) =>
  admin.set(key, encode(log, now), 'PXAT', now + log.born + 1000 * log.expirySeconds);

module.exports = { SIGNATURE, decode, encode, store };
