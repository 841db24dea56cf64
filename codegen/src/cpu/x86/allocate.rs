//! Vector register allocation in one pass. When none is free, the value whose next use is farthest gives way.
//!
//! Only running totals live across the edge of a loop, and they never move, so loops need no other care.

use smallvec::SmallVec;

use crate::cpu::leaf::code::{Address, Code, Inst, Reg};

/// Where a value can be read from while it is not in a register.
#[derive(Clone, Copy)]
pub(super) enum Home {
    /// Its bits in every lane, and the size of a lane.
    Constant(u64, usize),
    Operand(Address),
    Stack(i32),
}

/// The position of a use that never comes.
const NEVER: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct State {
    next_use: u32,
    last_use: u32,
    is_defined: bool,
    is_total: bool,
    register: Option<u8>,
    home: Option<Home>,
}

pub(super) struct Allocator {
    values: Vec<State>,
    /// Each use of a value from the last to the next: its position, the value, and the position of its use after that.
    uses: Vec<(u32, Reg, u32)>,
    holders: [Option<Reg>; 32],
    /// The registers that hold nothing.
    free: u32,
    /// The registers that the current instruction needs.
    locked: u32,
    /// The values that it uses or defines.
    touched: SmallVec<[Reg; 4]>,
    position: u32,
    slots: i32,
    free_slots: Vec<i32>,
}

/// The size of a stack slot: room for any vector.
pub(super) const SLOT_BYTES: i32 = 64;

impl Allocator {
    pub fn new(code: &Code) -> Self {
        let unused =
            State { next_use: NEVER, last_use: 0, is_defined: false, is_total: false, register: None, home: None };
        let (mut values, mut uses) =
            (vec![unused; code.virtual_registers], Vec::with_capacity(3 * code.instructions.len()));
        for (position, instruction) in (0..code.instructions.len() as u32).zip(&code.instructions).rev() {
            let mut mark = |value: Reg| {
                let state = &mut values[value as usize];
                if state.next_use != position {
                    uses.push((position, value, std::mem::replace(&mut state.next_use, position)));
                    state.last_use = state.last_use.max(position);
                }
                value
            };
            match *instruction {
                Inst::Define(target, _, op) => {
                    op.map_arguments(mark);
                    let state = &mut values[target as usize];
                    state.is_total = std::mem::replace(&mut state.is_defined, true);
                }
                Inst::Store(value, ..) | Inst::IfAny(value, _) => drop(mark(value)),
                _ => {}
            }
        }
        let (holders, free, touched) = ([None; 32], u32::MAX >> (32 - code.registers.count), SmallVec::new());
        Self { values, uses, holders, free, locked: 0, touched, position: 0, slots: 0, free_slots: Vec::new() }
    }

    pub fn frame_bytes(&self) -> i32 {
        self.slots * SLOT_BYTES
    }

    pub fn take_slot(&mut self) -> i32 {
        self.free_slots.pop().unwrap_or_else(|| {
            self.slots += 1;
            (self.slots - 1) * SLOT_BYTES
        })
    }

    pub fn release_slot(&mut self, slot: i32) {
        self.free_slots.push(slot);
    }

    pub fn start(&mut self, position: usize) {
        self.position = position as u32;
    }

    /// Frees what the instruction used for the last time.
    pub fn end(&mut self) {
        self.locked = 0;
        while let Some((_, value, next)) = self.uses.pop_if(|(position, ..)| *position <= self.position) {
            self.values[value as usize].next_use = next;
        }
        while let Some(value) = self.touched.pop() {
            let state = &mut self.values[value as usize];
            if state.next_use == NEVER {
                if let Some(register) = state.register.take() {
                    self.holders[usize::from(register)] = None;
                    self.free |= 1 << register;
                }
                if let Some(Home::Stack(slot)) = state.home.take() {
                    self.free_slots.push(slot);
                }
            }
        }
    }

    pub fn is_total(&self, value: Reg) -> bool {
        self.values[value as usize].is_total
    }

    /// Whether no later instruction uses `value`.
    pub fn dies(&self, value: Reg) -> bool {
        self.values[value as usize].last_use <= self.position
    }

    pub fn set_home(&mut self, value: Reg, home: Home) {
        self.values[value as usize].home = Some(home);
    }

    /// Finds `value` for the current instruction: in a register, which is then locked, or else at its home.
    pub fn find(&mut self, value: Reg) -> Result<usize, Option<Home>> {
        self.touched.push(value);
        let state = &self.values[value as usize];
        let register = state.register.ok_or(state.home)?;
        self.locked |= 1 << register;
        Ok(register.into())
    }

    /// Locks a register that holds nothing. With it comes the slot that its old contents must first be stored in.
    pub fn claim(&mut self) -> (usize, Option<i32>) {
        let next_use = |&register: &usize| {
            let state = self.holders[register].map(|value| &self.values[value as usize]);
            (state.filter(|state| !state.is_total).map(|state| state.next_use), std::cmp::Reverse(register))
        };
        let register = match self.free & !self.locked {
            0 => (0..self.holders.len())
                .filter(|&at| self.locked >> at & 1 == 0 && self.holders[at].is_some())
                .max_by_key(next_use),
            free => Some(free.trailing_zeros() as usize),
        };
        let register = register.expect("an instruction locks only a few registers");
        self.locked |= 1 << register;
        let Some(evicted) = self.holders[register].take() else { return (register, None) };
        self.free |= 1 << register;
        assert!(!self.is_total(evicted), "a tile leaves registers free of totals");
        self.values[evicted as usize].register = None;
        if self.values[evicted as usize].home.is_some() {
            return (register, None);
        }
        let slot = self.take_slot();
        self.set_home(evicted, Home::Stack(slot));
        (register, Some(slot))
    }

    /// Records that `value` is now in `register`, in place of whatever was.
    pub fn assign(&mut self, value: Reg, register: usize) {
        if let Some(old) = self.holders[register].replace(value) {
            self.values[old as usize].register = None;
        }
        self.values[value as usize].register = Some(register as u8);
        self.free &= !(1 << register);
        self.touched.push(value);
    }
}
