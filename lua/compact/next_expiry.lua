-- Sets `expiry`, in seconds after the key was made, for an admission `at` ms after that.
expiry = at + retention + (retention - retention % EXPIRY_SLACK) / EXPIRY_SLACK
expiry = (expiry - expiry % 1000) / 1000 + 1
