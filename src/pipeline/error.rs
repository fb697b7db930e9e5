use crate::config::PipelineConfig;
use crate::mysql;
use crate::redis;

/// A failure of work that needs both MySQL and Redis.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Redis(#[from] redis::Error),
    #[error(transparent)]
    Mysql(#[from] mysql::Error),
}

impl Error {
    /// With the name of its server.
    pub fn at(&self, config: &PipelineConfig) -> anyhow::Error {
        match self {
            Self::Redis(error) => anyhow::anyhow!("{}: {error}", config.redis),
            Self::Mysql(error) => anyhow::anyhow!("{}: {error}", config.mysql),
        }
    }
}
