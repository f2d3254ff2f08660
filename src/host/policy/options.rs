//! Splits arguments as getopt does. A list of flags is one string, separated by spaces.

#[derive(Debug, Default)]
pub struct Options<'a> {
    /// Each flag with its dashes, and its value. A switch has an empty value.
    pub flags: Vec<(String, &'a str)>,
    pub operands: Vec<&'a str>,
}

impl<'a> Options<'a> {
    /// Reads flags anywhere before `--`. The flags in `valued` take a value.
    pub fn parse(mut words: &'a [String], valued: &str) -> Self {
        let mut options = Self::default();
        loop {
            match options.read_flags(words, valued) {
                ([operand, rest @ ..], false) => {
                    options.operands.push(operand);
                    words = rest;
                }
                (rest, _) => {
                    options.operands.extend(rest.iter().map(String::as_str));
                    return options;
                }
            }
        }
    }

    /// Reads only the leading flags, and returns the words after them.
    pub fn leading(words: &'a [String], valued: &str) -> (Self, &'a [String]) {
        let mut options = Self::default();
        let (rest, _) = options.read_flags(words, valued);
        (options, rest)
    }

    pub fn has(&self, names: &str) -> bool {
        self.value(names).is_some()
    }

    /// The value of the last of these flags.
    pub fn value(&self, names: &str) -> Option<&'a str> {
        self.values(names).pop()
    }

    pub fn values(&self, names: &str) -> Vec<&'a str> {
        self.flags.iter().filter(|(flag, _)| is_in(flag, names)).map(|&(_, value)| value).collect()
    }

    /// Returns the words that are left, and whether `--` ended the flags.
    fn read_flags(&mut self, words: &'a [String], valued: &str) -> (&'a [String], bool) {
        let mut words = words.iter();
        while let Some(word) = words.as_slice().first().filter(|word| word.len() > 1 && word.starts_with('-')) {
            words.next();
            let mut next = || words.next().map_or("", String::as_str);
            match word.split_once('=') {
                _ if word == "--" => return (words.as_slice(), true),
                Some((flag, value)) if flag.starts_with("--") => self.flags.push((flag.into(), value)),
                _ if is_in(word, valued) => self.flags.push((word.clone(), next())),
                _ if word.starts_with("--") => self.flags.push((word.clone(), "")),
                _ => {
                    for (index, letter) in word.char_indices().skip(1) {
                        let (flag, attached) = (format!("-{letter}"), &word[index + letter.len_utf8()..]);
                        if is_in(&flag, valued) {
                            self.flags.push((flag, if attached.is_empty() { next() } else { attached }));
                            break;
                        }
                        self.flags.push((flag, ""));
                    }
                }
            }
        }
        (words.as_slice(), false)
    }
}

/// Whether `word` is in a list of words with spaces between them.
pub fn is_in(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}
