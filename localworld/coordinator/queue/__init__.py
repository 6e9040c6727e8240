"""The deliveries that are waiting, and what decides when each is due."""
