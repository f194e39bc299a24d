"""What the test programs share. Nothing here is a test, and importing it changes nothing."""
