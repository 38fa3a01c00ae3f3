import assert from "node:assert/strict";

import { UnladenError } from "unladen";

/** What `assert.throws` and `assert.rejects` take for an `UnladenError` of this kind. */
export function failure(kind, message = /./) {
  return (error) => {
    assert.ok(error instanceof UnladenError, error);
    assert.equal(error.kind, kind, error.message);
    assert.match(error.message, message);
    return true;
  };
}
