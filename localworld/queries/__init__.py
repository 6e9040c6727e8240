"""Operations that only read. They need a backend, and no coordinator."""
