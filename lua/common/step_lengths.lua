-- How many arguments a step takes, its name included. `policy` and `all` give their own lengths,
-- and any other word is a bare member.
stepLengths = stepLengths
  or {
    take = 4 + windowCount,
    share = 4 + windowCount,
    peek = 2 + windowCount,
    refund = 3,
    giveback = 9,
    settle = 4,
    block = 4,
    unblock = 2,
    reset = 1,
    clear = 1,
    probe = 1,
  }
