"""Other ways to run the same programs, with the same image and the same runsc."""
