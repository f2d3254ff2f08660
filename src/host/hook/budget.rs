//! The work that reading one command may take. A unit is about one byte read or copied.

/// Lets a short command run its loops and functions.
const BASE: usize = 8 << 20;
const PER_BYTE: usize = 64;

/// Linear in the command's length, whatever the command does.
#[derive(Debug)]
pub struct Budget {
    limit: usize,
    spent: usize,
}

impl Budget {
    pub fn for_command(command: &str) -> Self {
        Self { limit: BASE + PER_BYTE * command.len(), spent: 0 }
    }

    /// Comes before the work. `None` means that it must not be done, nor any after it.
    pub fn spend(&mut self, units: usize) -> Option<()> {
        self.spent = self.spent.saturating_add(units);
        (!self.is_exhausted()).then_some(())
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
