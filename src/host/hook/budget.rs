//! Limits the work of reading one command. A unit is about one byte read or copied.

/// The allowance for any command, so that even a short one can run its loops and functions.
const BASE: usize = 8 << 20;
const PER_BYTE: usize = 64;

/// The limit is linear in the command's length, whatever the command does.
#[derive(Debug)]
pub struct Budget {
    limit: usize,
    spent: usize,
}

impl Budget {
    pub fn for_command(command: &str) -> Self {
        Self { limit: BASE + PER_BYTE * command.len(), spent: 0 }
    }

    /// Call this before the work. `None` means that neither this work nor any later work may be done.
    pub fn spend(&mut self, units: usize) -> Option<()> {
        self.spent = self.spent.saturating_add(units);
        if self.is_exhausted() { None } else { Some(()) }
    }

    pub fn is_exhausted(&self) -> bool {
        self.spent > self.limit
    }

    #[cfg(test)]
    pub fn spent(&self) -> usize {
        self.spent
    }
}

/// What it costs to copy these words.
pub fn size(words: &[impl AsRef<str>]) -> usize {
    words.iter().map(|word| word.as_ref().len() + 4).sum()
}
