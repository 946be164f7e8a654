//! The node's own election: the one that `candidate`, the health check and `zxid` are about.

use crate::protocol::{
    CampaignError, Candidacy, Config, Now, Obstacle, Time,
    offer::{Progress, Want, Wish},
};

#[derive(Debug)]
pub struct Own {
    pub progress: Progress,
    pub well: bool,
    pub is_cordoned: bool,
    pub is_leaving: bool,
    /// When it last began to wait, on the wall clock.
    pub since: i64,
    /// A voter has refused its bid, which is made again at that time.
    pub refused: Option<(CampaignError, Time)>,
    /// What a named election was last told.
    pub told: Wish,
    pub takes_shards: bool,
}

impl Own {
    pub fn new(now: Now, config: &Config) -> Self {
        Self {
            progress: Progress { zxid: config.zxid, read_in: 0 },
            well: config.well,
            is_cordoned: false,
            is_leaving: false,
            since: now.wall,
            refused: None,
            told: Wish::default(),
            takes_shards: false,
        }
    }

    /// Adds the node's own reasons for and against leading to what its application wishes.
    pub fn want(
        &self,
        application: Option<Want>,
        config: &Config,
        absence: Option<Obstacle>,
    ) -> Want {
        let obstacle = match config.candidacy {
            _ if config.zookeeper => Some(Obstacle::Never),
            Candidacy::Never => Some(Obstacle::Never),
            _ if absence.is_some() => absence,
            _ if !self.well => Some(Obstacle::Unwell),
            Candidacy::Campaign if application.is_none() => Some(Obstacle::NoCampaign),
            _ => None,
        };
        let want = application.unwrap_or(Want {
            zxid: 0,
            read_in: 0,
            since: self.since,
            is_fresh: false,
            obstacle,
        });
        Want {
            zxid: if want.zxid > 0 { want.zxid } else { self.progress.zxid },
            read_in: self.progress.read_in,
            obstacle,
            ..want
        }
    }
}
