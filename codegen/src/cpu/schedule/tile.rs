//! Lists the register tiles that a kernel could have, and takes the cheapest.

use std::convert::Infallible;

use smallvec::SmallVec;

use super::classes::typical;
use super::cost::{Model, VectorCosts};
use super::{Axes, Registers, Thrift, axes_from, by_stride};
use crate::kernel::{FlatKernel, Kernel, RESULT, Role};
use crate::memo::Memo;

/// More rows hide no more latency, and their runs of addresses crowd the first-level cache and its prefetchers.
const MAX_SUMMED_ROWS: usize = 12;

/// Few tiles of a product come nearer than this to the bound on their price, so a brief search passes over more of them.
const BRIEF_MARGIN: f64 = 1.12;

/// Axes with how many of their points a tile takes, innermost first. All but the last divide their axes.
pub(in crate::cpu) type TileAxes = SmallVec<[(usize, usize); 4]>;

#[derive(Clone, Debug, Default)]
pub(super) struct Tile {
    /// Their points fill the lanes of a few vectors. They are all parallel or all reduced.
    pub lanes: TileAxes,
    /// Parallel axes, each point of which has vectors of its own.
    pub rows: TileAxes,
    /// The operands that are copied, a patch at a time, into the order in which the tile reads them.
    pub staged: SmallVec<[usize; 2]>,
    pub cycles: f64,
    /// Its cycles, and what its code is worth in cycles.
    pub price: f64,
}

impl Tile {
    pub fn count(&self, axis: usize) -> usize {
        self.lanes.iter().chain(&self.rows).find(|taken| taken.0 == axis).map_or(1, |taken| taken.1)
    }

    pub fn reduces_lanes(&self, kernel: &Kernel) -> bool {
        self.lanes.first().is_some_and(|&(axis, _)| kernel.axes[axis].role == Role::Reduced)
    }
}

/// A tile in words that any kernel of a size class can follow.
#[derive(Default)]
pub(in crate::cpu) struct Outline {
    /// The lanes are the first so many points along these axes.
    order: Axes,
    points: usize,
    rows: TileAxes,
    staged: SmallVec<[usize; 2]>,
    cycles_per_point: f64,
}

pub(in crate::cpu) static TILES: Memo<(FlatKernel, Registers, bool, Thrift), Outline> = Memo::new();

pub(super) fn choose(kernel: &Kernel, registers: Registers, may_stage: bool, thrift: Thrift) -> Tile {
    let may_stage = may_stage && !kernel.is_copy() && kernel.guard.is_none() && !registers.is_narrow();
    if !thrift.is_brief {
        return search(&Model::new(kernel, registers, may_stage, thrift)).0;
    }
    let Ok(outline) = TILES.get_or_make((typical(kernel), registers, may_stage, thrift), |(typical, ..)| {
        let typical = typical.kernel();
        let bytes = size_of::<(FlatKernel, Outline)>() + size_of_val(typical.body.nodes());
        Ok::<_, Infallible>((search(&Model::new(&typical, registers, may_stage, thrift)).1, bytes))
    });
    let mut tile = Tile { lanes: take(kernel, &outline.order, outline.points), ..Tile::default() };
    // A tile that takes an odd length whole has code for that length alone. Only the rows of a product gain from that.
    let is_product = !tile.reduces_lanes(kernel) && kernel.axes_of(Role::Reduced).next().is_some();
    if let [(_, count)] = &mut tile.lanes[..]
        && *count > 2 * registers.lanes
        && !is_product
    {
        *count -= *count % registers.lanes;
    }
    outline.rows.iter().for_each(|&(axis, count)| tile.rows.push((axis, count.min(kernel.axes[axis].extent))));
    let divides = |&(axis, count): &(usize, usize)| kernel.axes[axis].extent.is_multiple_of(count);
    let is_free = |axis: &usize| tile.lanes.iter().all(|taken| taken.0 != *axis);
    if !tile.rows.iter().rev().skip(1).all(divides) || !tile.rows.iter().all(|taken| is_free(&taken.0)) {
        let order: Axes = outline.rows.iter().map(|taken| taken.0).filter(is_free).collect();
        tile.rows = take(kernel, &order, points(&outline.rows));
    }
    let fills_lanes_alike = |&operand: &usize| {
        let moving = tile.lanes.iter().filter(|taken| kernel.moves(&kernel.operands[operand], taken.0)).count();
        moving == 0 || moving == tile.lanes.len()
    };
    outline.staged.iter().copied().filter(fills_lanes_alike).for_each(|operand| tile.staged.push(operand));
    tile.cycles = outline.cycles_per_point * kernel.points();
    tile
}

fn search(model: &Model) -> (Tile, Outline) {
    let (mut best, mut outline) = (Tile { price: f64::INFINITY, ..Tile::default() }, Outline::default());
    let (width, mut rows) = (model.registers.lanes, RowOrders::default());
    for order in lane_orders(model) {
        let (mut previous, mut vector_costs) = (None, VectorCosts::default());
        for vectors in [1, 2, 3, 4, 6, 8, 12, 16].into_iter().filter(|&vectors| vectors <= model.most_vectors) {
            let (lanes, price) = (take(model.kernel, &order, vectors * width), best.price);
            if previous.as_ref() != Some(&lanes) {
                try_rows(model, &lanes, &mut vector_costs, &mut rows, &mut best);
                if best.price < price {
                    let points = points(&lanes).next_multiple_of(width);
                    outline = Outline { order: order.clone(), points, rows: best.rows.clone(), ..outline };
                }
                previous = Some(lanes);
            }
        }
    }
    (outline.staged, outline.cycles_per_point) = (best.staged.clone(), best.cycles / model.kernel.points());
    (best, outline)
}

/// The parallel axes that the last lanes left free, and the orders in which rows could take them.
#[derive(Default)]
struct RowOrders(Axes, Vec<Axes>);

/// For each operand, `axes` in its memory order: all that it has, and those of each signature.
fn orders(model: &Model, axes: &[usize]) -> Vec<Axes> {
    let (kernel, mut orders) = (model.kernel, Vec::<Axes>::new());
    for (operand, access) in kernel.operands.iter().enumerate() {
        let own = model.operands[operand].layout.iter().copied();
        let order = &axes_from(own.filter(|axis| access.strides[*axis] != 0 && axes.contains(axis)))[..];
        let firsts = if operand == RESULT { order } else { &order[..order.len().min(1)] };
        for wanted in firsts.iter().map(|&first| Some(model.signatures[first])).chain([None]) {
            let is_alike = |axis: &usize| wanted.is_none_or(|wanted| model.signatures[*axis] == wanted);
            // No tile has room for more axes.
            let order = axes_from(order.iter().copied().filter(is_alike).take(8));
            if !order.is_empty() && !orders.contains(&order) {
                orders.push(order);
            }
        }
    }
    orders
}

fn lane_orders(model: &Model) -> Vec<Axes> {
    let (kernel, registers) = (model.kernel, model.registers);
    if registers.is_narrow() {
        return vec![Axes::from_elem(kernel.axes.len() - 1, 1)];
    }
    let [parallel, reduced] = [Role::Parallel, Role::Reduced].map(|role| kernel.axes_of(role).collect::<Axes>());
    let mut all = orders(model, &parallel);
    // A scatter's lanes would each be loaded and stored alone, unless they are adjacent.
    all.retain(|order| kernel.result().gather.is_none() || kernel.result().strides[order[0]] == 1);
    all.extend(orders(model, &reduced));
    if all.is_empty() || (parallel.is_empty() && registers.lanes == 1) {
        all.push(reduced);
    }
    all
}

/// The first axes of `order`, up to `points` points.
fn take(kernel: &Kernel, order: &[usize], mut points: usize) -> TileAxes {
    let mut taken = TileAxes::new();
    for &axis in order {
        let count = kernel.axes[axis].extent.min(points);
        if count > 1 {
            taken.push((axis, count));
        }
        if count < kernel.axes[axis].extent {
            break;
        }
        points /= count;
    }
    taken
}

pub(super) fn points(axes: &[(usize, usize)]) -> usize {
    axes.iter().map(|&(_, count)| count).product()
}

/// How many points of the last of `lanes` make a vector, if its points fill whole ones.
pub(super) fn points_in_vector(lanes: &[(usize, usize)], width: usize) -> Option<usize> {
    let (&(_, count), inner) = lanes.split_last()?;
    let per_vector = Some(points(inner)).filter(|&inner| width.is_multiple_of(inner)).map(|inner| width / inner)?;
    count.is_multiple_of(per_vector).then_some(per_vector)
}

/// Tries each choice of rows for these lanes.
fn try_rows(model: &Model, lanes: &TileAxes, vector_costs: &mut VectorCosts, rows: &mut RowOrders, best: &mut Tile) {
    let (kernel, width) = (model.kernel, model.registers.lanes);
    let mut tile = Tile { lanes: lanes.clone(), ..Tile::default() };
    let (vectors, accumulators) = (points(lanes).div_ceil(width), model.registers.accumulators(kernel.body.cost()));
    let most_rows = match tile.reduces_lanes(kernel) {
        true => accumulators.min(width.clamp(4, MAX_SUMMED_ROWS)).min(2 * model.most_vectors / vectors),
        false if model.depth > 1.0 => (accumulators.min(model.most_vectors) / vectors).min(MAX_SUMMED_ROWS),
        false => model.most_vectors / vectors,
    };
    let is_product = model.depth > 1.0 && kernel.body.cost() == 1;
    let margin = if model.thrift.is_brief && is_product { BRIEF_MARGIN } else { 1.0 };
    let [of_lanes, one_row] = [model.division(lanes, width), model.division(&[], 1)];
    let is_hopeless =
        |cycles: f64, best: &Tile| margin * (cycles + model.code_price([of_lanes, one_row])) >= best.price;
    if most_rows == 0 || is_hopeless(model.least_cycles(&tile, of_lanes, None), best) {
        return;
    }
    let costs = model.row_costs(lanes, vector_costs);
    let least = model.least_cycles(&tile, of_lanes, Some(&costs));
    if is_hopeless(least, best) {
        return;
    }

    let free = axes_from(kernel.axes_of(Role::Parallel).filter(|&axis| tile.count(axis) == 1));
    let mut consider = |rows: TileAxes| {
        let divisions = [of_lanes, model.division(&rows, 1)];
        if margin * (least + model.code_price(divisions)) < best.price {
            tile.rows = rows;
            model.estimate(&mut tile, divisions, &costs);
            if tile.price < best.price {
                *best = tile.clone();
            }
        }
    };
    consider(TileAxes::new());
    // Where the lanes are a batch axis, each operand is reused along a row axis of its own.
    if model.depth > 1.0 && costs.iter().all(|cost| cost.moving > 0) {
        let lacking = |operand: usize| {
            by_stride(kernel, RESULT, free.iter().copied())
                .into_iter()
                .find(|&axis| !kernel.moves(&kernel.operands[operand], axis))
        };
        if let [_, _, _] = kernel.operands[..]
            && let Some((first, second)) = lacking(1).zip(lacking(2)).filter(|(first, second)| first != second)
        {
            for count in (2..=most_rows / 2).filter(|&count| kernel.axes[first].extent.is_multiple_of(count)) {
                consider(
                    [(first, count), (second, (most_rows / count).min(kernel.axes[second].extent))]
                        .into_iter()
                        .collect(),
                );
            }
        }
    }
    if most_rows > 1 && rows.0 != free {
        *rows = RowOrders(free.clone(), orders(model, &free));
    }
    let is_promising = |&count: &usize| match model.thrift.is_brief {
        true => count == most_rows || count.is_multiple_of(4) || (count == 2 && most_rows < 4),
        false => count + 2 >= most_rows || count.is_multiple_of(2),
    };
    for order in rows.1.iter().filter(|_| most_rows > 1) {
        let mut previous = 1;
        for count in (2..=most_rows).filter(is_promising) {
            let rows = take(kernel, order, count);
            if points(&rows) != previous {
                previous = points(&rows);
                consider(rows);
            }
        }
    }
}
