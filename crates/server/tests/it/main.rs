mod campaigns;
mod channels;
mod editing;
mod feedback;
mod letters;
mod shop;
