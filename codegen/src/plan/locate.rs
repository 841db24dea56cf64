//! Recovers an access's position along each dimension of a row-major buffer from its flat strides.

use smallvec::SmallVec;

use crate::kernel::{Access, Axis, BufferId, Gather, Strides, row_major};

/// An access as an affine map from a kernel's axes to a buffer's dimensions.
pub(super) struct Location {
    start: Strides,
    /// Per axis, how far one step moves along each dimension.
    steps: SmallVec<[Strides; 4]>,
    gather: Option<(Gather, Strides)>,
}

/// Fails when some axis runs across dimensions, as after a reshape that merges them.
pub(super) fn locate(access: &Access, axes: &[Axis], shape: &[usize]) -> Option<Location> {
    let units = row_major(shape);
    let digits = |flat: i64| (flat == 0 || units.contains(&1)).then(|| digits(flat, &units).collect::<Strides>());
    let start = digits(access.offset)?;
    let mut end = start.clone();
    let mut walk = |stride: i64, extent: usize| {
        let step = digits(if extent == 1 { 0 } else { stride }).filter(|_| stride >= 0)?;
        end.iter_mut().zip(&step).for_each(|(end, step)| *end += step * (extent as i64 - 1));
        Some(step)
    };
    let steps =
        access.strides.iter().zip(axes).map(|(&stride, axis)| walk(stride, axis.extent)).collect::<Option<_>>()?;
    let gather = match access.gather {
        Some(gather) => Some((gather, walk(gather.stride, gather.extent)?)),
        None => None,
    };
    end.iter().zip(shape).all(|(&end, &extent)| end < extent as i64).then_some(Location { start, steps, gather })
}

/// How many of each of a row-major buffer's `units` make up a `flat` stride or offset.
pub(super) fn digits(mut flat: i64, units: &[i64]) -> impl Iterator<Item = i64> {
    units.iter().map(move |&unit| {
        let digit = if unit == 0 || flat.abs() < unit { 0 } else { flat / unit };
        flat -= digit * unit;
        digit
    })
}

/// The dimension that `axis` walks from end to end, if nothing else of `access` moves along it or runs over into it.
pub(super) fn walked_alone(
    access: &Access,
    axes: &[Axis],
    axis: usize,
    shape: &[usize],
    units: &[i64],
) -> Option<usize> {
    let dimension = units.iter().position(|&unit| unit != 0 && unit == access.strides[axis])?;
    let (unit, span) = (units[dimension], units[dimension] * shape[dimension] as i64);
    let reach = |stride: i64, extent: usize| match stride {
        _ if extent <= 1 => Some(0),
        ..0 => None,
        _ => Some(if stride < span { stride } else { stride % span } * (extent as i64 - 1)),
    };
    let gathered = access.gather.map_or(Some(0), |gather| reach(gather.stride, gather.extent));
    let mut inner_reach = reach(access.offset, 2)? + gathered?;
    for (other, (&stride, Axis { extent, .. })) in access.strides.iter().zip(axes).enumerate() {
        inner_reach += if other == axis { 0 } else { reach(stride, *extent)? };
    }
    (inner_reach < unit && shape[dimension] == axes[axis].extent).then_some(dimension)
}

impl Location {
    /// The same elements, had the buffer been laid out at `offset` with `strides` inside `buffer`.
    pub fn within(&self, buffer: BufferId, offset: i64, strides: &[i64]) -> Access {
        let flat = |digits: &Strides| digits.iter().zip(strides).map(|(digit, stride)| digit * stride).sum::<i64>();
        Access {
            buffer,
            offset: offset + flat(&self.start),
            strides: self.steps.iter().map(flat).collect(),
            gather: self.gather.as_ref().map(|(gather, step)| Gather { stride: flat(step), ..*gather }),
        }
    }

    /// How `other`, an access over the same `axes`, moves along each dimension.
    pub fn strides_of(&self, other: &Access, axes: &[Axis]) -> Option<Strides> {
        let mut strides = Strides::from_elem(0, self.start.len());
        for axis in (0..axes.len()).filter(|&axis| axes[axis].extent > 1) {
            strides[self.walked_by(axis)?.0] = other.strides[axis];
        }
        Some(strides)
    }

    /// If it is a box: the axis that walks each dimension, if any, and its first corner.
    pub fn as_box(&self, axes: &[Axis]) -> Option<(Vec<Option<usize>>, Strides)> {
        let mut walkers = vec![None; self.start.len()];
        for axis in (0..axes.len()).filter(|&axis| axes[axis].extent > 1) {
            walkers[self.walked_by(axis)?.0] = Some(axis);
        }
        self.gather.is_none().then(|| (walkers, self.start.clone()))
    }

    /// The dimension that `axis` alone walks, one element at a time, and where along it that starts.
    pub fn walked_by(&self, axis: usize) -> Option<(usize, usize)> {
        let step = &self.steps[axis];
        let dimension = step.iter().position(|&digit| digit != 0)?;
        let walkers =
            self.steps.iter().chain(self.gather.iter().map(|(_, step)| step)).filter(|step| step[dimension] != 0);
        (step.iter().sum::<i64>() == 1 && walkers.count() == 1).then_some((dimension, self.start[dimension] as usize))
    }
}
