//! Makes an artifact ready to run in this process. Only the code that no living program has is generated.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use einjit_ir::Result;

use super::clif::{self, Walker};
use super::functions::{Function, Functions};
use super::leaves::{Leaf, Style};
use super::records::entry;
use super::recurrence::LoopCode;
use super::routines::Routine;
use super::{Artifact, Isa, x86};

/// Each of the walker's functions is installed for good when a program first needs it: its address, and its owner.
static WALKERS: [OnceLock<(usize, Arc<dyn Any + Send + Sync>)>; Walker::ALL.len()] =
    [const { OnceLock::new() }; Walker::ALL.len()];

/// Functions in executable memory.
pub struct Installed {
    /// In the order that they were given in.
    pub addresses: Vec<usize>,
    /// The code stays until this is dropped.
    pub owner: Arc<dyn Any + Send + Sync>,
    /// The memory that it takes.
    pub bytes: usize,
}

/// Puts functions into executable memory. It gets their code, and their names if they have any.
pub type Install = fn(&[Vec<u8>], &[String]) -> Result<Installed>;

/// A table that holds the addresses of its functions, and what keeps those alive.
pub struct Linked {
    words: Box<[i64]>,
    leaves: Vec<Arc<Leaf>>,
    /// For other programs to find.
    routines: Vec<Arc<Routine>>,
    loops: Vec<Arc<LoopCode>>,
    own: Option<Installed>,
}

impl Linked {
    /// The address of the entry function, and two more arguments that it takes after those that [`Artifact`] lists.
    #[inline]
    pub fn entry(&self) -> (usize, [*const i64; 2]) {
        let table = self.words.as_ptr();
        (self.words[entry::RUN_STEPS] as usize, [table, table.wrapping_byte_offset(self.words[entry::PLAN] as isize)])
    }

    /// About how much memory it keeps alive. Code that is shared counts for each user, but for that of forms.
    pub fn bytes(&self) -> usize {
        let exact = self.leaves.iter().filter(|leaf| leaf.style != Style::Form);
        let installed = exact.filter_map(|leaf| leaf.installed.get()).chain(&self.own);
        let installed = installed.chain(self.loops.iter().filter_map(|code| code.installed.get()));
        let code: usize = installed.map(|installed| installed.bytes).sum();
        8 * (self.words.len() + self.leaves.capacity()) + self.routines.len() * 3 * size_of::<Routine>() + code
    }
}

impl Artifact {
    /// Every call in a process must pass the same `install`.
    pub fn link(mut self, install: Install) -> Result<Linked> {
        self.routines.check_size()?;
        let (mut words, places) = (std::mem::take(&mut self.table.words).into_boxed_slice(), &self.table.functions);
        if !self.names.is_empty() {
            // Shared code would have another program's names.
            let functions = self.functions();
            let own = install(&functions.compile(self.machine.crew)?, &self.names)?;
            places.iter().for_each(|&(word, function)| words[word] = own.addresses[functions.number(function)] as i64);
            return Ok(Linked { words, leaves: Vec::new(), routines: Vec::new(), loops: Vec::new(), own: Some(own) });
        }

        let all_leaves = || self.routines.ids().flat_map(|id| self.routines.leaves(id));
        let mut leaves = Vec::with_capacity(places.len());
        all_leaves().for_each(|(_, leaf)| leaves.push(leaf.clone()));
        let lacks_any = leaves.iter().any(|leaf| leaf.installed.get().is_none());
        // Forms outlive the program, and must not keep the pages of its own leaves.
        for style in [Style::Form, Style::Exact].into_iter().filter(|_| lacks_any) {
            let new: Vec<_> =
                all_leaves().filter(|(_, leaf)| leaf.style == style && leaf.installed.get().is_none()).collect();
            if new.is_empty() {
                continue;
            }
            let mut functions = Functions::default();
            new.iter().for_each(|&(function, leaf)| functions.add_leaf(function, leaf));
            let all = install(&functions.compile(self.machine.crew)?, &[])?;
            for &(function, leaf) in &new {
                let (addresses, owner) = (vec![all.addresses[functions.number(function)]], all.owner.clone());
                // Another thread may have been first, with the same code.
                let _ = leaf.installed.set(Installed { addresses, owner, bytes: all.bytes / new.len() });
            }
        }
        for code in self.table.loops.iter().filter(|code| code.installed.get().is_none()) {
            let _ = code.installed.set(install(&code.functions.compile(self.machine.crew)?, &[])?);
        }
        let is_used = |walker: &Walker| places.iter().any(|place| place.1 == Function::Walker(*walker));
        install_walkers(Walker::ALL.into_iter().filter(|walker| !walker.is_installed() && is_used(walker)), install)?;
        for &(word, function) in places {
            words[word] = match function {
                Function::Walker(walker) => WALKERS[walker as usize].get().expect("it is by now").0,
                Function::Leaf(id, number) => {
                    self.routines.get(id).record().leaves[number].1.installed.get().expect("it is by now").addresses[0]
                }
                Function::OfLoop(position, number) => {
                    self.table.loops[position].installed.get().expect("it is by now").addresses[number]
                }
                Function::Joined(_) => unreachable!("only a loop's own table has joined leaves"),
            } as i64;
        }
        Ok(Linked { words, leaves, routines: self.routines.into_shared(), loops: self.table.loops, own: None })
    }
}

/// Does what a process's first compilation would have to: it installs the parts of the walker that most programs need.
pub fn prepare_for_first_program(install: Install) -> Result<()> {
    if Isa::select(None) != Isa::Baseline {
        x86::load_tables();
    }
    let usual = [Walker::Steps, Walker::Task, Walker::Patches].into_iter();
    // One by one, since a compilation may be about to look for the first.
    usual.filter(|walker| !walker.is_installed()).try_for_each(|walker| install_walkers([walker], install))
}

impl Walker {
    fn is_installed(self) -> bool {
        WALKERS[self as usize].get().is_some()
    }
}

fn install_walkers(new: impl IntoIterator<Item = Walker>, install: Install) -> Result<()> {
    let new = Vec::from_iter(new);
    if !new.is_empty() {
        let code = new.iter().map(|walker| clif::compile(walker.build()?, None));
        let all = install(&code.collect::<Result<Vec<_>>>()?, &[])?;
        for (&walker, address) in new.iter().zip(all.addresses) {
            let _ = WALKERS[walker as usize].set((address, all.owner.clone()));
        }
    }
    Ok(())
}
