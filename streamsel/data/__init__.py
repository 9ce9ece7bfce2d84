"""What every part shares: sources, frames, schemas, SQL dialects, files and the trail."""
