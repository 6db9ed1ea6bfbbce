//! What the engine knows of one limiter. A combination's engine shares these with its parts' own.

use std::rc::Rc;

use super::fallback::Fallback;
use super::prefix_group::PrefixGroup;
use crate::model::policy::Policy;

pub struct Limiter {
    pub policy: Rc<Policy>,
    pub fallback: Fallback,
    pub group: PrefixGroup,
}
