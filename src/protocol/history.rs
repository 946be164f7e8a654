//! The last changes of leader that a node saw.
//!
//! It keeps what it hears as it comes, and makes sense of it when asked: a cause may arrive after
//! the next leader has.

use core::time::Duration;
use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::{EndCause, Ending, Epoch, Name, Now, Output, Profile};

/// How many notes are kept of the node's own election, and of all others together. A change takes
/// about four and two.
const OWN_NOTES: usize = 1_024;
const OTHER_NOTES: usize = 16_384;

/// Something that a node has learned of an election's leader.
#[derive(Clone, Debug)]
pub enum Note {
    /// That node leads this epoch.
    Led(Arc<Profile>, Epoch),
    /// It no longer knows a leader.
    Lost,
    /// The same, and why.
    Ended(Ending),
    /// Only why. The leadership may not be over.
    Heard(Ending),
}

/// One change of leader.
#[derive(Clone, Debug)]
pub struct Turnover {
    /// On the wall clock.
    pub time: i64,
    /// The new leader and its epoch. `None` in the last, if there is none yet.
    pub leader: Option<(Arc<Profile>, Epoch)>,
    /// Of the one before it; `None` if none is known.
    pub ending: Option<Ending>,
    /// How long this node knew no leader.
    pub gap: Duration,
}

impl Turnover {
    /// The label and the detail of [`Self::ending`].
    pub fn why(&self) -> (&'static str, &str) {
        let none = ("none", "this node knows of no earlier leader");
        self.ending.as_ref().map_or(none, |ending| (ending.cause.words().0, ending.detail()))
    }
}

/// Fed with a node's outputs.
#[derive(Debug)]
pub struct History {
    election: Name,
    ensemble: Name,
    /// Apart, so that no burst of locks pushes out the node's own.
    own: VecDeque<(Name, Now, Note)>,
    others: VecDeque<(Name, Now, Note)>,
}

impl History {
    /// For a node with this own `election`.
    pub fn new(election: Name, ensemble: Name) -> Self {
        Self { election, ensemble, own: VecDeque::new(), others: VecDeque::new() }
    }

    /// Takes what `output` says of leaders, if anything.
    pub fn record(&mut self, now: Now, output: &Output) {
        let (Output::Leader(name, _) | Output::Note(name, _)) = output else { return };
        // These two are followed all the time, so what readers were shown is the whole story.
        let is_shown = *name == self.election || *name == self.ensemble;
        let note = match (output, is_shown) {
            (Output::Leader(_, Some(leader)), true) => {
                Note::Led(leader.profile.clone(), leader.epoch)
            }
            (Output::Leader(_, None), true) => Note::Lost,
            (Output::Note(_, Note::Ended(ending) | Note::Heard(ending)), true) => {
                Note::Heard(ending.clone())
            }
            (Output::Note(_, note), false) => note.clone(),
            _ => return,
        };
        let (notes, most) = match *name == self.election {
            true => (&mut self.own, OWN_NOTES),
            false => (&mut self.others, OTHER_NOTES),
        };
        if notes.len() == most {
            notes.pop_front();
        }
        notes.push_back((name.clone(), now, note));
    }

    /// Oldest first.
    pub fn changes(&self, now: Now, name: &str) -> Vec<Turnover> {
        let notes = if *name == *self.election { &self.own } else { &self.others };
        let notes: Vec<_> = notes.iter().filter(|(of, ..)| **of == *name).collect();
        turnovers(now, &notes)
    }

    /// The last one of the node's own election.
    pub fn latest(&self, now: Now) -> Option<Turnover> {
        turnovers(now, &self.own.range(self.own.len().saturating_sub(32)..).collect::<Vec<_>>())
            .pop()
    }
}

/// The leader's own word goes before a voter's, and a later guess before an earlier one.
fn endings<'a>(notes: &[&'a (Name, Now, Note)]) -> BTreeMap<Epoch, &'a Ending> {
    let mut endings = BTreeMap::<_, &Ending>::new();
    for (.., note) in notes {
        let is_settled = |epoch| endings.get(epoch).is_some_and(|known| known.is_first_hand);
        match note {
            Note::Led(_, epoch) if !is_settled(epoch) => endings.remove(epoch),
            Note::Ended(ending) | Note::Heard(ending) if !is_settled(&ending.epoch) => {
                endings.insert(ending.epoch, ending)
            }
            _ => None,
        };
    }
    endings
}

fn turnovers(now: Now, notes: &[&(Name, Now, Note)]) -> Vec<Turnover> {
    let (endings, mut changes) = (endings(notes), Vec::new());
    let ending_of = |last: Option<Epoch>, next: Epoch| {
        let between = endings.range(..next).next_back().filter(|(epoch, _)| Some(**epoch) >= last);
        let known = between.map(|(_, ending)| ending).or_else(|| endings.get(&last?));
        let unheard = |epoch| Ending {
            epoch,
            cause: EndCause::LeaderLost,
            detail: None,
            is_first_hand: false,
        };
        known.copied().cloned().or(last.map(unheard))
    };
    let (mut last, mut leaderless_since) = (None, None::<Now>);
    for (_, at, note) in notes {
        match note {
            Note::Led(profile, epoch) => {
                let since = leaderless_since.take().unwrap_or(*at);
                if last != Some(*epoch) {
                    changes.push(Turnover {
                        time: at.wall,
                        leader: Some((profile.clone(), *epoch)),
                        ending: ending_of(last.replace(*epoch), *epoch),
                        gap: at.monotonic.since(since.monotonic),
                    });
                }
            }
            Note::Ended(ending) if Some(ending.epoch) < last => {}
            Note::Lost | Note::Ended(_) => leaderless_since = leaderless_since.or(Some(*at)),
            Note::Heard(_) => {}
        }
    }
    changes.extend(leaderless_since.map(|since| Turnover {
        time: since.wall,
        leader: None,
        ending: ending_of(last, Epoch::MAX),
        gap: now.monotonic.since(since.monotonic),
    }));
    changes
}
