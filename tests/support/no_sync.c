// Preloaded into a broker, so that its syncs return at once. What it has written still survives a kill.
int fsync(int file) { return 0; }

int fdatasync(int file) { return 0; }
