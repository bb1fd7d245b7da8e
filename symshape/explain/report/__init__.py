"""The report on a whole environment, and its views: text, HTML, a plot and an explorer."""
