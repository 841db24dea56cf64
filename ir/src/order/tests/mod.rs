//! Orders are checked against a naive cost model, brute force, and networks whose best order is known.

mod networks;
mod orders;
mod paths;
mod reference;
mod searches;
mod slices;
