//! The numbers in ACLs and their filters, besides those of operations and resource types.

/// In a filter, for a type, an operation or a permission.
pub const ANY: i8 = 1;
/// In a filter: the patterns that cover a name.
pub const MATCH: i8 = 2;
pub const LITERAL: i8 = 3;
pub const PREFIXED: i8 = 4;
pub const DENY: i8 = 2;
pub const ALLOW: i8 = 3;
